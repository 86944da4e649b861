"""How a watcher learns of backward passes, clipping and optimizer steps."""
