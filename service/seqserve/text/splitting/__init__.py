"""Taking a text apart into sentences and protected spans, and putting its marks back."""
