"""What all GPU back ends share."""
