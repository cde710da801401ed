"""Tables as people export them: delimited text, workbooks, Parquet and JSON Lines."""
