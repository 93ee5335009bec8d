"""Writes small databases for fuzz-rpm_database into a folder. Usage: rpm_seeds.py FOLDER"""
import pathlib
import sqlite3
import sys
import tempfile

HERE = pathlib.Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.append(str(HERE.parent / 'ticket'))
from rpm_to_berkeley import convert  # noqa: E402

HEADER = (HERE / 'seeds/rpm_database/header').read_bytes()

with tempfile.TemporaryDirectory() as temporary:
    folder = pathlib.Path(temporary)

    def save(seed, *files):
        parts = [(folder / name).read_bytes() for name in files]
        pathlib.Path(sys.argv[1], seed).write_bytes(b'\n--\n'.join(parts))

    # Small pages give interior and overflow pages within the fuzzer's longest input.
    database = sqlite3.connect(folder / 'rpmdb.sqlite', isolation_level=None)
    database.executescript('''
        PRAGMA page_size = 512;
        CREATE TABLE Packages (hnum INTEGER PRIMARY KEY, blob BLOB);
        CREATE TABLE Basenames (key TEXT, hnum INTEGER, idx INTEGER);''')
    database.execute('INSERT INTO Packages VALUES (1, ?)', [HEADER + bytes(400)])
    database.executemany('INSERT INTO Basenames VALUES (?, 1, 0)',
                         [['shop']] + [[letter * 30] for letter in 'abcdefghijtuvwxyz'])
    save('sqlite-unindexed', 'rpmdb.sqlite')
    database.execute('CREATE INDEX Basenames_key_idx ON Basenames (key)')
    database.execute('PRAGMA journal_mode = WAL')
    database.execute('INSERT INTO Packages VALUES (2, ?)', [HEADER])
    save('sqlite', 'rpmdb.sqlite', 'rpmdb.sqlite-wal')
    database.close()
    convert(folder, 512)
    save('berkeley-unindexed', 'Packages')
    save('berkeley', 'Packages', 'Basenames')
