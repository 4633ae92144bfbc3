"""The morning report: what needs attention, then occupancy by camera, zone and group."""
