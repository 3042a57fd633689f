"""From the JSON of one object to the little that Kindred keeps of it."""
