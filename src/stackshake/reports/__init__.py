"""Reading a stranger's bug report: its versions, its two sides and its failure. Nothing in it is run or fetched."""
