"""What is known of each language, as data: a folder for each, and the code that reads them."""
