"""From scalar expressions to the text of a kernel. Every schedule writes its code through a `Writer`."""
