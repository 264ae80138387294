-- A store as the first release wrote it. Never change this file.
BEGIN TRANSACTION;
CREATE TABLE unskew_attribute_slots ( model TEXT NOT NULL, slot INTEGER NOT NULL, value TEXT NOT NULL, PRIMARY KEY (model, slot) );
CREATE TABLE unskew_models ( id TEXT NOT NULL, wordings JSON NOT NULL, attributes JSON NOT NULL, has_plain BOOLEAN NOT NULL, PRIMARY KEY (id) );
INSERT INTO "unskew_models" VALUES('m1','{"circle": "circle", "square_tile": "square"}','["grass", "sand"]',1);
CREATE TABLE unskew_predictions ( id TEXT NOT NULL, time DOUBLE NOT NULL, model TEXT NOT NULL, image_sha256 TEXT NOT NULL, label TEXT NOT NULL, plain_label TEXT, other_labels BOOLEAN NOT NULL, supplied_attribute TEXT, inferred_attribute TEXT, true_label TEXT, true_attribute TEXT, labelled_at DOUBLE, mix_attribute TEXT, group_attribute TEXT, attribute_source TEXT NOT NULL, scores JSON NOT NULL, plain_scores JSON, graph_digest TEXT, embedding BLOB, PRIMARY KEY (id) );
INSERT INTO "unskew_predictions" VALUES('a',1790000000.5,'m1','a','circle','circle',0,'sand','grass','circle',NULL,1.79825009792631292345e+09,'grass','sand','supplied','{"circle": 0.75, "square_tile": 0.25}','{"circle": 0.75, "square_tile": 0.25}',NULL,NULL);
INSERT INTO "unskew_predictions" VALUES('b',1790000001.5,'m1','a','circle','circle',0,NULL,'grass',NULL,NULL,NULL,'grass','grass','inferred','{"circle": 0.75, "square_tile": 0.25}','{"circle": 0.75, "square_tile": 0.25}',NULL,NULL);
CREATE TABLE unskew_schema_version ( version_num VARCHAR(32) NOT NULL, CONSTRAINT unskew_schema_version_pkc PRIMARY KEY (version_num) );
INSERT INTO "unskew_schema_version" VALUES('1');
CREATE TABLE unskew_tallies ( model TEXT NOT NULL, span INTEGER NOT NULL, start BIGINT NOT NULL, kind TEXT NOT NULL, label TEXT NOT NULL, attribute TEXT NOT NULL, total BIGINT NOT NULL, correct BIGINT NOT NULL, plain_correct BIGINT NOT NULL, PRIMARY KEY (model, span, start, kind, label, attribute) ) WITHOUT ROWID ;
INSERT INTO "unskew_tallies" VALUES('m1',3600,1789999200,'supplied','circle','sand',1,1,1);
INSERT INTO "unskew_tallies" VALUES('m1',3600,1789999200,'traffic','circle','grass',2,0,0);
INSERT INTO "unskew_tallies" VALUES('m1',86400,1789948800,'supplied','circle','sand',1,1,1);
INSERT INTO "unskew_tallies" VALUES('m1',86400,1789948800,'traffic','circle','grass',2,0,0);
CREATE INDEX unskew_predictions_by_labelled_at ON unskew_predictions (model, labelled_at);
CREATE INDEX unskew_predictions_by_time ON unskew_predictions (model, time);
COMMIT;
