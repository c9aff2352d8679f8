"""What a record says: its verdict, its report, and how it differs from another."""
