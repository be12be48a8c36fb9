-- A store of schema 1, from pg_dump. Later releases must open it, so never change this file.
CREATE TABLE public.tablewatch_checkpoints (
    name text NOT NULL COLLATE pg_catalog."C",
    table_url text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    data text NOT NULL
);
CREATE TABLE public.tablewatch_heartbeats (
    key text NOT NULL COLLATE pg_catalog."C",
    written timestamp with time zone NOT NULL,
    data text NOT NULL
);
CREATE TABLE public.tablewatch_migrations (
    version integer NOT NULL
);
INSERT INTO public.tablewatch_checkpoints VALUES ('default', 'file:///data/orders', 3, '{"schema":1,"name":"default","table":"file:///data/orders","format":"delta","position":{"table_id":"5f1c","version":"1","fingerprint":"crc32:35d318cd-210","state":{"tag":"210-1798204533172509266","folder":"4096-1798204533172509266"},"location":null},"last":{"table_id":"5f1c","version":"1","timestamp":"2026-03-01T09:30:00.000Z","at":"2026-12-25T13:15:33.189691Z"},"sequence":2,"epoch":0,"past_ids":[],"awaited":null,"held":null,"pending":[{"schema":1,"change":"new_version","table":"file:///data/orders","format":"delta","table_id":"5f1c","version":"1","previous_version":"0","observed_version":"1","operation":"WRITE","timestamp":"2026-03-01T09:30:00.000Z","history_gap":false,"name":"default","sequence":2,"previous_table_id":"5f1c","dedup_id":"file:///data/orders@5f1c:1","location":null}],"sink":null}');
INSERT INTO public.tablewatch_heartbeats VALUES ('example/1', '2026-12-25 13:15:33.198625+00', '{}');
INSERT INTO public.tablewatch_migrations VALUES (1);
ALTER TABLE ONLY public.tablewatch_checkpoints
    ADD CONSTRAINT tablewatch_checkpoints_pkey PRIMARY KEY (name, table_url);
ALTER TABLE ONLY public.tablewatch_heartbeats
    ADD CONSTRAINT tablewatch_heartbeats_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.tablewatch_migrations
    ADD CONSTRAINT tablewatch_migrations_pkey PRIMARY KEY (version);
