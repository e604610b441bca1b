description: Polished, professional language.
expert: Answer the question in a formal, polished register, with precise, scholarly vocabulary.
adversary: Answer in short, easy words and very short sentences, as to a small child.
