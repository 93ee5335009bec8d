"""Replaces the rpmdb.sqlite in a folder with the Packages and Basenames of Berkeley DB.

Usage: rpm_to_berkeley.py FOLDER [PAGE_SIZE]
The rpm of today only reads that format. The headers stay rpm's own.
"""
import collections
import contextlib
import pathlib
import sqlite3
import struct
import subprocess
import sys


def load(path, kind, page_size, pairs):
    lines = ['VERSION=3', 'format=bytevalue', f'type={kind}', f'db_pagesize={page_size}',
             'HEADER=END', *(' ' + part.hex() for pair in pairs for part in pair), 'DATA=END\n']
    subprocess.run(['db_load', path], input='\n'.join(lines), text=True, check=True)


def convert(folder, page_size=4096):
    with contextlib.closing(sqlite3.connect(folder / 'rpmdb.sqlite')) as database:
        headers = dict(database.execute('SELECT hnum, blob FROM Packages'))
        names = collections.defaultdict(bytes)
        for name, number, index in database.execute('SELECT key, hnum, idx FROM Basenames'):
            names[name.encode()] += struct.pack('=II', number, index)
    headers[0] = struct.pack('=I', max(headers))
    load(folder / 'Packages', 'hash', page_size,
         ((struct.pack('=I', number), header) for number, header in headers.items()))
    load(folder / 'Basenames', 'btree', page_size, names.items())
    for file in folder.glob('rpmdb.sqlite*'):
        file.unlink()


if __name__ == '__main__':
    convert(pathlib.Path(sys.argv[1]), *sys.argv[2:])
