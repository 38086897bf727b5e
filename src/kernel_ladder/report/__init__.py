"""From records to tables, plots and pages. Nothing here opens a device."""
