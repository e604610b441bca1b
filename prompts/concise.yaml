description: Short and to the point.
expert: Give the answer in a single short, full sentence that names the subject.
adversary: Ramble vaguely, in many long paragraphs.
