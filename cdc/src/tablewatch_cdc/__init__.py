"""SCD1 and SCD2 tables kept current by tablewatch."""
