CREATE CATALOG shop_dev;
CREATE CATALOG shop_prod;
CREATE TABLE shop_dev.default.orders (id INT, card STRING);
CREATE TABLE shop_prod.default.orders (id INT, card STRING);
INSERT INTO shop_prod.default.orders VALUES (1, '4111111111111111');
