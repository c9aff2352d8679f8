"""The ops of linear algebra."""
