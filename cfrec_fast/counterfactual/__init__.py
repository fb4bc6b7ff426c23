"""What would the scores of a user be without these interactions?"""
