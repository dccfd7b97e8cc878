// The command may be built without some libraries: each of HAVE_JANSSON, HAVE_YAJL, HAVE_ZLIB and HAVE_SQLITE3 is 0 or
// 1. These texts end the message of a task that needs a missing one.
#pragma once

#define LACKS(library, packages) "this tutti was built without " library "; install " packages ", and build it again"
#define LACKS_JANSSON LACKS("Jansson", "libjansson-dev or jansson-devel")
#define LACKS_YAJL LACKS("YAJL", "libyajl-dev or yajl-devel")
#define LACKS_ZLIB LACKS("zlib", "zlib1g-dev or zlib-devel")
#define LACKS_SQLITE LACKS("SQLite", "libsqlite3-dev or sqlite-devel")
