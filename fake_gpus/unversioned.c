// libcudart.so, for programs that open the runtime by that name. It has only a dependency on version 13.
