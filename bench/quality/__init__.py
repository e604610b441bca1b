"""What steering does to answers: accuracy and refusals."""
