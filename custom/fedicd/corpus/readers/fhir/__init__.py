"""A FHIR export: its documents, joined to their diagnoses and procedures on the encounter."""
