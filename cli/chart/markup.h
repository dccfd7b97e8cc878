// This header is private to cli/chart. It declares the markup that the page and its charts share.
#pragma once
#include <stdio.h>

enum { COLOURS = 8 };  // the classes c0 to c7

// Safe between tags and in quoted attributes. Control characters and bytes that are not UTF-8 become U+FFFD.
void markup_escape(FILE *page, const char *text);

void markup_figure_begin(FILE *page, const char *title);
void markup_svg_begin(FILE *page, const char *title, int width, int height);
