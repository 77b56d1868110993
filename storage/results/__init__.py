"""Result tables, which give back what they were given on SQLite and PostgreSQL alike.

`values` knows each kind of value, `columns` the tables' SQL, `loading` writes a job's rows and
`rows` reads them back.
"""
