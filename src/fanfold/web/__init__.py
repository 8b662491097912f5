"""The server and its pages. Visitors reach rooms; all else is the operator's."""
