"""What a training note teaches about the choice of the principal diagnosis."""

from dataclasses import replace

import torch

from fedicd.corpus.language import WORD
from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Evidence, Scored
from fedicd.filing.vocabulary import plain
from fedicd.models.model import Model
from fedicd.models.principal import Choice


@torch.no_grad()
def principal_choice(model: Model, note: Note) -> Choice:
    """Of a training note that names its principal."""
    codes = sorted(note.codes or (), key=lambda code: (code != note.principal, code))
    mentions = model.drafter.read(note.text, [])
    unnamed = [code for code in codes if not mentions.in_category(code)]
    # Only this head knows a code's words before it has trained.
    if unnamed and model.settings.head_spec.reads_language:
        head = model.own_head
        example = head.example(note.text)
        rows = {head.codes[n]: row for row, n in enumerate(example.candidates.tolist())}
        known = [code for code in unnamed if code in rows]
        spans = head.evidence(example, [rows[code] for code in known])
        ranked = [
            Scored(code, 1.0, True, [Evidence(*span) for span in own])
            for code, own in zip(known, spans, strict=True)
        ]
        mentions = model.drafter.read(note.text, ranked)
    allowed = set(map(plain, WORD.findall(model.own_head.trainable(note.text))))
    found = model.drafter.standings(mentions, codes, allowed)
    if model.labels.floor > 1 and (model.catalogue.titles or model.catalogue.synonyms):
        # Or a surname among a job's words could lift one patient's word over the floor.
        unaided = model.drafter.read_by_builtin_terms(mentions.report)
        pairs = zip(found, model.drafter.standings(unaided, codes, allowed), strict=True)
        found = [replace(own, words=other.words) for own, other in pairs]
    return Choice(note.subject, found)
