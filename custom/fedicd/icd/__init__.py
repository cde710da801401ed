"""ICD-10 codes and other labels: their spelling, hierarchy, titles and label sets."""
