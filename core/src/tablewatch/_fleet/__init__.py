"""Many tables in one process: the service behind `tablewatch watch`, and what it reports."""
