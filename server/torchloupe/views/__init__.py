"""Records to rows and Markdown. All wording that is not a finding lives here."""
