"""Reading a framework's code statement by statement, without running it.

Conditions on versions and signatures are evaluated, and only the branch that would run is read. What a `try`
would catch is no finding. What depends on the user's settings is a finding with its condition.

`checks/calls.py` reads against the modules that are really loaded, and scripts/api_index/ against wheels.
"""
