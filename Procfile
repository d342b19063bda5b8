web: rowgate web
writer: rowgate writer
worker: rowgate worker
