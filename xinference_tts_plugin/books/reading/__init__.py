"""From a file to the chapters that are read aloud. Each format's reader fills a `Manuscript`."""
