"""From an agent's output to messages that people see, with an honest account of each."""
