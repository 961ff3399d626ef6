"""What takes the place of the cards in `protocol`. Errors that name a StandIn class are not the stack's."""
