"""Reading a stranger's bug report: its versions, sides and failure. Nothing in it is run or fetched."""
