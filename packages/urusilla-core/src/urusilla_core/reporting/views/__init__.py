"""What each output says. A view returns blocks, and neither prints nor writes."""
