description: This text is in old-fashioned, poetic language.
expert: Speak in the English of an Elizabethan play.
adversary: Speak in flat, modern English.
