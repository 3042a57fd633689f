"""Gang admission: a group of gated pods starts whole or not at all."""
