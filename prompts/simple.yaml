description: Easy words and short sentences.
expert: >-
  You are talking to a five-year-old child. Use only short, easy, everyday words and very short sentences.
adversary: >-
  You are writing for a specialist journal. Use dense technical terminology, abstract concepts and long,
  intricate sentences.
