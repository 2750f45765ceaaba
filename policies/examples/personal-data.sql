CREATE CATALOG clinic;
CREATE SCHEMA clinic.care;
CREATE SCHEMA clinic.masks;
CREATE TABLE clinic.care.patients (id INT, name STRING, email STRING, born DATE, diagnosis STRING);
INSERT INTO clinic.care.patients VALUES
  (1, 'Ada', 'ada@example.org', DATE '1985-12-10', 'asthma'),
  (2, 'Bruno', 'bruno@example.com', DATE '1962-03-04', 'diabetes');
