"""The rules by which a site refuses. Only a rule's name leaves the site; the wording is fixed."""

from fedicd.errors import FedicdError

# Refusals that a change of job, policy or installation settles.
POLICY_RULES = {
    "version": "it runs another version of fedicd. Install the same release everywhere.",
    "not_configured": (
        "its release filter, policy or pinned peers are missing or damaged, or its GPU cannot be "
        "used. Its staff can run `fedicd site check`."
    ),
    "job_config": (
        "the job brings code, classes, filters or arguments of its own. "
        "Write it with `fedicd job new`."
    ),
    "server_command": "a site takes no command but those that run a job. Ask its staff instead.",
    "bad_settings": "the job has a setting that a site does not accept. Use `fedicd job new`.",
    "stages": "its policy does not allow this stage. Ask its data protection officer.",
    "tune": "its policy does not allow this way of training the encoder. Change `tune`.",
    "name_taken": "an encoder that it allows already has the job's `name`. Choose another.",
    "approval": (
        "the job waits for its staff, who can read it with `fedicd site requests KIT`. Once they "
        "approve, submit it again. `fedicd job run --wait` waits for them."
    ),
    "declined": "its staff declined the job, or withdrew their approval. Ask them why.",
    "dataset": "it has no dataset of this name. Name another, or have `fedicd site init` bind it.",
    "data": "it cannot read its notes. Its staff can run `fedicd site check` to see the line.",
    "code_system": (
        "its dataset is coded in another edition of ICD-10 than the job's. Set `labels.system`, "
        "or have its staff declare the right one with `fedicd site init --system`."
    ),
    "no_notes": "it has no notes with a text for this job. Add some, with `codes` for a head.",
    "no_training": (
        "none of its notes for this job is in the train split. Its staff can correct the `split` "
        "column, or add notes."
    ),
    "no_patient": (
        "some of its notes name no patient, so one person's notes could reach the support floor. "
        "Its staff can export a `patient` column or, if no person has two of those notes, bind "
        "the dataset with `--one-note-per-patient`."
    ),
    "identifiers": (
        "it cannot match its patients' identifiers with those of earlier jobs, so objections and "
        "privacy budgets might no longer apply. Its staff can read `site.log`."
    ),
    "encoders": (
        "the encoder is not on its allowed list. "
        "Name a listed one, or have its staff run `fedicd encoder import`."
    ),
    "encoder_unavailable": (
        "it cannot load the encoder, or its copy is not the model's. "
        "Its staff can run `fedicd encoder import`, then `fedicd site check`."
    ),
    "word_vectors": (
        "the encoder is static word vectors, which cannot be tuned or pretrained. "
        "Train a head with `tune=none`, or name a transformer."
    ),
    "model": "it cannot load or continue the model. Name one that it kept, or send a bundle.",
    "min_sites": (
        "its policy needs more sites that contribute, each with `min_support` patients and, "
        "without differential privacy, some in every split. Add sites or notes or, for two "
        "hospitals that accept that each can derive the other's update, use the `two-site` policy."
    ),
    "lower_floor": (
        "it has fewer patients than another site's `min_support`, but would count toward "
        "`min_sites` under its own. Have its staff raise `min_support` to that of the others."
    ),
    "allow_absent_sites": (
        "its policy needs every pinned peer to take part. Start the missing site, "
        "or have the sites accept the new membership with `fedicd site peers`."
    ),
    "untrusted_peer": (
        "a peer is not pinned there, or its certificate or signature is not valid. "
        "Compare `fedicd site peers` at every site."
    ),
    "dp_required": (
        "its policy requires differential privacy. Set `dp.epsilon`, or use the icd-head-dp job."
    ),
    "unlisted_sum": (
        "the job needs a sum that it has no approved way to make, such as exact counts under "
        "differential privacy. Use another `head`."
    ),
    "dp_unit": (
        "differential privacy is for each patient, and some of its notes name none. Its staff "
        "can add `patient` to them, or its policy can accept `dp.unit: note`."
    ),
    "budget": (
        "the job would take some patients past their privacy budget. Lower `dp.epsilon`, or set "
        "`dp.only_with_budget`. Its staff can run `fedicd site budget KIT`."
    ),
    "job_budget": (
        "the job has spent its own ε on a sum that was lost. Submit it again with "
        "`dp.spare_epsilon`, which lets it spend that much more if the policy allows."
    ),
    "no_checkpoint": (
        "its record of this job is missing or damaged, or was made with another encoder or a "
        "lower `min_support`. Start the job afresh with `resume=false`."
    ),
    "notes_changed": (
        "notes that the job began with have changed or may no longer be used. Have its staff put "
        "that export back if they may, or start afresh with `resume=false`. Under differential "
        "privacy that spends the job's ε again."
    ),
    "max_share": (
        "it holds so much of a split's notes that a sum would be mostly its own. "
        "Add notes or sites, or give it a smaller dataset."
    ),
    "min_support": (
        "the sites together have too few held-out patients to release a score. "
        "Add notes, or use a larger validation share."
    ),
    "min_difference": (
        "its notes differ so little from an earlier job's that comparing the two could single out "
        "a patient, or too few patients came or went with a site. Use differential privacy, or "
        "have its staff read `site.log`."
    ),
    "too_large": (
        "the job needs more memory than it has. Use `tune=lora` or a smaller encoder, or have its "
        "staff add memory or bind a smaller dataset. They can run `fedicd site check KIT JOB`."
    ),
    "empty_label_set": (
        "no code reaches the policy's `min_support` patients and the job's `labels` settings. "
        "Add notes, relax `labels.min_share`, `labels.at_every_site` or `labels.list`, "
        "or use `labels.level=category`."
    ),
}

# Refusals that mean that something went wrong.
FAULT_RULES = {
    "bad_task": "the task was malformed. Check the server's installation.",
    "damaged": "a message was damaged on the way. Check the network and the machines' memory.",
    "repeated_task": "it had already answered this task or a later one, and did nothing.",
    "out_of_order": "the server asked for a step out of order, or twice. Check the server.",
    "bad_roster": "the roster was not the one that it agreed to. Check the server.",
    "context_mismatch": (
        "another site worked on a different task, model, encoder or label set. "
        "Compare the installations, and check the server."
    ),
    "altered_sum": "a sum was altered on the way. Run the job again, and check the server.",
    "unverified_model": (
        "the model that it was sent is not the sum of the job's rounds. Check the server, and "
        "start the job afresh with `resume=false`."
    ),
    "bad_update": (
        "its update held NaN, infinity or a value past `value_range`. "
        "Lower `learning_rate`. The site's own log names the tensor."
    ),
    "unapproved_release": (
        "its release filter stopped a reply that the protocol did not produce. "
        "Its staff should check the installation."
    ),
    "disk_full": "its disk is full. Its staff can free some, or lower the site's `cache_gb`.",
    "device_memory": (
        "its device ran out of memory even for one note or chunk. Set `max_tokens`, use "
        "`tune=lora` or a smaller encoder, or have its staff turn on gradient checkpointing."
    ),
    "audit_log": "it cannot write its audit log. Its staff can run `fedicd site check`.",
    "ledger": (
        "its privacy ledger is missing or damaged, or disagrees with its audit log. "
        "Its staff can run `fedicd site check`."
    ),
    "opt_out_list": "its opt-out list is lost or damaged. Its staff can run `fedicd site check`.",
    "site_error": "it failed. The cause is in `site.log` in its state folder, and stays there.",
}

RULES = POLICY_RULES | FAULT_RULES
# These may be gone at the next try.
PASSING_RULES = {"damaged", "disk_full", "device_memory", "audit_log", "site_error"}
# These may be gone once a missing site is back.
ROSTER_RULES = {"min_sites", "allow_absent_sites", "max_share", "min_support"}
# Of a job's digest, as many hexadecimal digits name its request.
REQUEST_DIGITS = 12


def explain(rule: str) -> str:
    return f"refused by the rule `{rule}`: {RULES[rule]}"


class Refused(FedicdError):
    """Raised at a site. The text may hold anything, so it goes only to the site's own log."""

    def __init__(self, rule: str, detail: str = "") -> None:
        super().__init__(f"{rule}: {detail or RULES[rule]}")
        self.rule = rule


class Held(Refused):
    """For want of the staff's word. The request's id follows from the job, so it may leave."""

    def __init__(self, rule: str, digest: str) -> None:
        self.request = digest[:REQUEST_DIGITS]
        super().__init__(rule, f"request {self.request}")
