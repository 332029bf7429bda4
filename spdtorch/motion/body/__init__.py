"""What is known of the human body: marker names, the torso, rigs and units."""
