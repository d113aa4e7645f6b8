// The part of the CUDA driver API that the bridge uses. tools/check_abi.py holds every line to cuda.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef uint32_t cuuint32_t;
typedef uint64_t cuuint64_t;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st* CUcontext;
typedef struct CUevent_st* CUevent;
typedef struct CUfunc_st* CUfunction;
typedef struct CUgraph_st* CUgraph;
typedef struct CUgraphExec_st* CUgraphExec;
typedef struct CUgraphNode_st* CUgraphNode;
typedef struct CUkern_st* CUkernel;
typedef struct CUmod_st* CUmodule;
typedef struct CUstream_st* CUstream;
typedef struct CUgraphEdgeData_st CUgraphEdgeData;
typedef struct CUlaunchAttribute_st CUlaunchAttribute;
typedef struct CUlaunchConfig_st CUlaunchConfig;
typedef union CUlaunchAttributeValue_union CUlaunchAttributeValue;
typedef struct CUtensorMap_st CUtensorMap;
typedef struct CUDA_KERNEL_NODE_PARAMS_v2_st CUDA_KERNEL_NODE_PARAMS_v2;

#define CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC 1
#define CU_MEMHOSTALLOC_DEVICEMAP 0x02
#define CU_STREAM_PER_THREAD ((CUstream)0x2)

typedef enum { CUDA_SUCCESS = 0, CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_NOT_READY = 600 } CUresult;
typedef enum { CU_EVENT_DEFAULT = 0, CU_EVENT_DISABLE_TIMING = 2 } CUevent_flags;
typedef enum { CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 } CUfunction_attribute;
typedef enum { CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1 } CUgraphDependencyType;
typedef enum { CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6 } CUlaunchAttributeID;
typedef enum { CU_STREAM_CAPTURE_STATUS_NONE = 0 } CUstreamCaptureStatus;
typedef enum { CU_STREAM_DEFAULT = 0 } CUstream_flags;
typedef enum {
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
} CUdevice_attribute;
typedef enum { CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1 } CUtensorMapDataType;
typedef enum { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0 } CUtensorMapFloatOOBfill;
typedef enum { CU_TENSOR_MAP_INTERLEAVE_NONE = 0 } CUtensorMapInterleave;
typedef enum { CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2 } CUtensorMapL2promotion;
typedef enum {
  CU_TENSOR_MAP_SWIZZLE_NONE = 0,
  CU_TENSOR_MAP_SWIZZLE_32B = 1,
  CU_TENSOR_MAP_SWIZZLE_64B = 2,
  CU_TENSOR_MAP_SWIZZLE_128B = 3,
} CUtensorMapSwizzle;

struct __attribute__((aligned(128))) CUtensorMap_st {
  cuuint64_t opaque[16];
};

struct CUDA_KERNEL_NODE_PARAMS_v2_st {
  CUfunction func;
  unsigned gridDimX;
  unsigned gridDimY;
  unsigned gridDimZ;
  unsigned blockDimX;
  unsigned blockDimY;
  unsigned blockDimZ;
  unsigned sharedMemBytes;
  void** kernelParams;
  void** extra;
  CUkernel kern;
  CUcontext ctx;
};

struct CUgraphEdgeData_st {
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  unsigned char reserved[5];
};

union __attribute__((aligned(8))) CUlaunchAttributeValue_union {
  char pad[64];
  int programmaticStreamSerializationAllowed;
};

struct CUlaunchAttribute_st {
  CUlaunchAttributeID id;
  char pad[4];
  CUlaunchAttributeValue value;
};

struct CUlaunchConfig_st {
  unsigned gridDimX;
  unsigned gridDimY;
  unsigned gridDimZ;
  unsigned blockDimX;
  unsigned blockDimY;
  unsigned blockDimZ;
  unsigned sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute* attrs;
  unsigned numAttrs;
};

// F(symbol, parameters). Each returns a CUresult.
// clang-format off
#define CUDA_FUNCTIONS(F) \
  F(cuInit, (unsigned)) \
  F(cuGetErrorName, (CUresult, const char**)) \
  F(cuGetErrorString, (CUresult, const char**)) \
  F(cuDeviceGet, (CUdevice*, int)) \
  F(cuDeviceGetName, (char*, int, CUdevice)) \
  F(cuDeviceGetAttribute, (int*, CUdevice_attribute, CUdevice)) \
  F(cuDevicePrimaryCtxRetain, (CUcontext*, CUdevice)) \
  F(cuCtxPushCurrent_v2, (CUcontext)) \
  F(cuCtxPopCurrent_v2, (CUcontext*)) \
  F(cuCtxSynchronize, (void)) \
  F(cuMemAlloc_v2, (CUdeviceptr*, size_t)) \
  F(cuMemFree_v2, (CUdeviceptr)) \
  F(cuMemHostAlloc, (void**, size_t, unsigned)) \
  F(cuMemHostGetDevicePointer_v2, (CUdeviceptr*, void*, unsigned)) \
  F(cuMemFreeHost, (void*)) \
  F(cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void*, size_t, CUstream)) \
  F(cuMemcpyDtoHAsync_v2, (void*, CUdeviceptr, size_t, CUstream)) \
  F(cuMemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
  F(cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream)) \
  F(cuStreamCreate, (CUstream*, unsigned)) \
  F(cuStreamGetCtx, (CUstream, CUcontext*)) \
  F(cuStreamSynchronize, (CUstream)) \
  F(cuStreamWaitEvent, (CUstream, CUevent, unsigned)) \
  F(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus*)) \
  F(cuEventCreate, (CUevent*, unsigned)) \
  F(cuEventRecord, (CUevent, CUstream)) \
  F(cuEventQuery, (CUevent)) \
  F(cuEventSynchronize, (CUevent)) \
  F(cuEventElapsedTime_v2, (float*, CUevent, CUevent)) \
  F(cuEventDestroy_v2, (CUevent)) \
  F(cuModuleLoadData, (CUmodule*, const void*)) \
  F(cuModuleUnload, (CUmodule)) \
  F(cuModuleGetFunction, (CUfunction*, CUmodule, const char*)) \
  F(cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int)) \
  F(cuGraphCreate, (CUgraph*, unsigned)) \
  F(cuGraphAddKernelNode_v2, (CUgraphNode*, CUgraph, const CUgraphNode*, size_t, const CUDA_KERNEL_NODE_PARAMS_v2*)) \
  F(cuGraphAddEventRecordNode, (CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUevent)) \
  F(cuGraphInstantiateWithFlags, (CUgraphExec*, CUgraph, unsigned long long)) \
  F(cuGraphExecKernelNodeSetParams_v2, (CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v2*)) \
  F(cuGraphLaunch, (CUgraphExec, CUstream)) \
  F(cuGraphExecDestroy, (CUgraphExec)) \
  F(cuGraphDestroy, (CUgraph)) \
  F(cuTensorMapEncodeTiled, (CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*, const cuuint64_t*, \
                             const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle, \
                             CUtensorMapL2promotion, CUtensorMapFloatOOBfill)) \
  F(cuLaunchKernelEx, (const CUlaunchConfig*, CUfunction, void**, void**)) \
  F(cuLaunchKernel, (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, \
                     void**, void**))

// Those that came after CUDA 12.0, and so may be missing.
#define CUDA_LATER_FUNCTIONS(F) \
  F(cuGraphAddDependencies_v2, (CUgraph, const CUgraphNode*, const CUgraphNode*, const CUgraphEdgeData*, size_t))
// clang-format on
