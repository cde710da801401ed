"""The page for a data protection officer, from the audit log and the ledger."""
