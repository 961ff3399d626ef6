"""Each framework's half within a stack, one module each.

A module that the host names as a framework's `inside` may define:

    features()      the names of the probes for which it finds the code, without importing the framework
    preload()       imports what its probes need, so that the fork server does that once
    without_card()  lets it import as it would beside a card; `framework` and `tokenizer` call this first
"""
