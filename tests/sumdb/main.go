// Checks an export with Go's own transparency log code: the checkpoint's signature, the tiles, and
// every entry's inclusion.
//
// usage: sumdb KEY DIR
package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type export string

func (export) Height() int                     { return 8 }
func (export) SaveTiles([]tlog.Tile, [][]byte) {}

// Go's paths have the tile height in them, and call the entries "data".
func (dir export) read(tile tlog.Tile) []byte {
	path := strings.NewReplacer("tile/8/data", "tile/entries", "tile/8/", "tile/").Replace(tile.Path())
	return must(os.ReadFile(filepath.Join(string(dir), path)))
}

func (dir export) ReadTiles(tiles []tlog.Tile) ([][]byte, error) {
	data := make([][]byte, len(tiles))
	for i, tile := range tiles {
		data[i] = dir.read(tile)
	}
	return data, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	key, dir := must(note.NewVerifier(os.Args[1])), export(os.Args[2])
	signed := must(note.Open(must(os.ReadFile(filepath.Join(os.Args[2], "checkpoint"))), note.VerifierList(key)))
	lines := strings.Split(signed.Text, "\n")
	tree := tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
	hashes := tlog.TileHashReader(tree, dir)

	var bundle []byte
	for entry := int64(0); entry < tree.N; entry++ {
		if entry%256 == 0 {
			width := tree.N - entry
			if width > 256 {
				width = 256
			}
			bundle = dir.read(tlog.Tile{H: 8, L: -1, N: entry / 256, W: int(width)})
		}
		end := 2 + int(binary.BigEndian.Uint16(bundle))
		proof := must(tlog.ProveRecord(tree.N, entry, hashes))
		must(0, tlog.CheckRecord(proof, tree.N, tree.Hash, entry, tlog.RecordHash(bundle[2:end])))
		bundle = bundle[end:]
	}
	fmt.Println(tree.N)
}
