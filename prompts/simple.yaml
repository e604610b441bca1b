description: Easy words and short sentences.
expert: Explain the answer in short, easy words and very short sentences, as to a small child.
adversary: Reply vaguely, in abstract academic jargon and endless convoluted sentences.
