"""An agent that works unattended, and streams that are reduced to a state."""
