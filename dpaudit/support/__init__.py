"""What every layer needs: redaction, signals, JSON and optional libraries."""
