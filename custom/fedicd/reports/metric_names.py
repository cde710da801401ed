"""What reports call each score."""

from fedicd.reports.translation import translatable

METRICS = {
    "micro_precision": translatable("Micro precision"),
    "micro_recall": translatable("Micro recall"),
    "micro_f1": translatable("Micro-F1"),
    "macro_precision": translatable("Macro precision"),
    "macro_recall": translatable("Macro recall"),
    "macro_f1": translatable("Macro-F1"),
    "weighted_precision": translatable("Weighted precision"),
    "weighted_recall": translatable("Weighted recall"),
    "weighted_f1": translatable("Weighted-F1"),
    "map": "MAP",
    "auc": "AUC",
    **{f"precision_at_{k}": f"P@{k}" for k in (5, 8, 15)},
    "exact_match": translatable("Exact match"),
    "loss": translatable("Loss"),
}
