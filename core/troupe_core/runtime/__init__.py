"""What every long-running Troupe program needs: settings, start-up, background loops, and the shared exceptions."""
