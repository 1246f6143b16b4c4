"""What every subject uses: errors, units, progress, devices and filters."""
