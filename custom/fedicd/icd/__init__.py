"""ICD-10 codes: their spelling, hierarchy, titles and label sets."""
