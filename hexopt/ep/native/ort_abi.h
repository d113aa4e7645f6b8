// The part of ONNX Runtime's C ABI that the bridge uses. No wheel ships the headers, so it is declared here, and
// tools/check_abi.py holds every slot, field, value and signature to the real ones.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { ABI_VERSION = 24 };

// A callback that the bridge leaves NULL.
typedef void (*Unused)(void);

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtApi OrtApi;
typedef struct OrtApiBase OrtApiBase;
typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtDataTransferImpl OrtDataTransferImpl;
typedef struct OrtEp OrtEp;
typedef struct OrtEpApi OrtEpApi;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtEpFactory OrtEpFactory;
typedef struct OrtEpGraphSupportInfo OrtEpGraphSupportInfo;
typedef struct OrtGraph OrtGraph;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelDef OrtKernelDef;
typedef struct OrtKernelDefBuilder OrtKernelDefBuilder;
typedef struct OrtKernelImpl OrtKernelImpl;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtKernelRegistry OrtKernelRegistry;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtLogger OrtLogger;
typedef struct OrtLoopKernelHelper OrtLoopKernelHelper;
typedef struct OrtMemoryDevice OrtMemoryDevice;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtNode OrtNode;
typedef struct OrtNodeComputeContext OrtNodeComputeContext;
typedef struct OrtNodeComputeInfo OrtNodeComputeInfo;
typedef struct OrtNodeFusionOptions OrtNodeFusionOptions;
typedef struct OrtOpAttr OrtOpAttr;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtScanKernelHelper OrtScanKernelHelper;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtShapeInferContext OrtShapeInferContext;
typedef struct OrtStatus OrtStatus;
typedef struct OrtSyncNotificationImpl OrtSyncNotificationImpl;
typedef struct OrtSyncStream OrtSyncStream;
typedef struct OrtSyncStreamImpl OrtSyncStreamImpl;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;
typedef struct OrtValueInfo OrtValueInfo;

typedef OrtStatus* (*OrtKernelCreateFunc)(void*, const OrtKernelInfo*, OrtKernelImpl**);

typedef enum {
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED = 0,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 = 7
} ONNXTensorElementDataType;
typedef enum { OrtDeviceAllocator = 0 } OrtAllocatorType;
typedef enum { INPUT_OUTPUT_REQUIRED = 0, INPUT_OUTPUT_VARIADIC = 2 } OrtCustomOpInputOutputCharacteristic;
typedef enum { OrtDeviceMemoryType_DEFAULT = 0 } OrtDeviceMemoryType;
typedef enum { ORT_FAIL = 1 } OrtErrorCode;
typedef enum { OrtHardwareDeviceType_GPU = 1 } OrtHardwareDeviceType;
typedef enum { ORT_LOGGING_LEVEL_INFO = 1, ORT_LOGGING_LEVEL_WARNING = 2 } OrtLoggingLevel;
typedef enum { OrtMemTypeCPUInput = -2, OrtMemTypeCPUOutput = -1, OrtMemTypeDefault = 0 } OrtMemType;
typedef enum { OrtMemoryInfoDeviceType_CPU = 0, OrtMemoryInfoDeviceType_GPU = 1 } OrtMemoryInfoDeviceType;
typedef enum { ORT_OP_ATTR_UNDEFINED = 0 } OrtOpAttrType;

struct OrtApiBase {
  const OrtApi* (*GetApi)(uint32_t);
  const char* (*GetVersionString)(void);
};

struct OrtAllocator {
  uint32_t version;
  void* (*Alloc)(OrtAllocator*, size_t);
  void (*Free)(OrtAllocator*, void*);
  const OrtMemoryInfo* (*Info)(const OrtAllocator*);
  void* (*Reserve)(OrtAllocator*, size_t);
  Unused GetStats;
  void* (*AllocOnStream)(OrtAllocator*, size_t, OrtSyncStream*);
};

struct OrtDataTransferImpl {
  uint32_t ort_version_supported;
  void (*Release)(OrtDataTransferImpl*);
  bool (*CanCopy)(const OrtDataTransferImpl*, const OrtMemoryDevice*, const OrtMemoryDevice*);
  OrtStatus* (*CopyTensors)(OrtDataTransferImpl*, const OrtValue**, OrtValue**, OrtSyncStream**, size_t);
};

struct OrtSyncNotificationImpl {
  uint32_t ort_version_supported;
  void (*Release)(OrtSyncNotificationImpl*);
  OrtStatus* (*Activate)(OrtSyncNotificationImpl*);
  OrtStatus* (*WaitOnDevice)(OrtSyncNotificationImpl*, OrtSyncStream*);
  OrtStatus* (*WaitOnHost)(OrtSyncNotificationImpl*);
};

struct OrtSyncStreamImpl {
  uint32_t ort_version_supported;
  void (*Release)(OrtSyncStreamImpl*);
  void* (*GetHandle)(OrtSyncStreamImpl*);
  OrtStatus* (*CreateNotification)(OrtSyncStreamImpl*, OrtSyncNotificationImpl**);
  OrtStatus* (*Flush)(OrtSyncStreamImpl*);
  OrtStatus* (*OnSessionRunEnd)(OrtSyncStreamImpl*);
};

struct OrtNodeFusionOptions {
  uint32_t ort_version_supported;
  bool drop_constant_initializers;
};

struct OrtNodeComputeInfo {
  uint32_t ort_version_supported;
  OrtStatus* (*CreateState)(OrtNodeComputeInfo*, OrtNodeComputeContext*, void**);
  OrtStatus* (*Compute)(OrtNodeComputeInfo*, void*, OrtKernelContext*);
  void (*ReleaseState)(OrtNodeComputeInfo*, void*);
};

struct OrtKernelImpl {
  uint32_t ort_version_supported;
  uint32_t flags;
  OrtStatus* (*Compute)(OrtKernelImpl*, OrtKernelContext*);
  void (*Release)(OrtKernelImpl*);
  Unused PrePackWeight;
  Unused SetSharedPrePackedWeight;
};

struct OrtLoopKernelHelper {
  uint32_t ort_version_supported;
  void (*Release)(OrtLoopKernelHelper*);
  OrtStatus* (*ConcatOutput)(OrtLoopKernelHelper*, void*, const OrtValue* const*, size_t, void*, size_t);
};

struct OrtScanKernelHelper {
  uint32_t ort_version_supported;
  void (*Release)(OrtScanKernelHelper*);
  OrtStatus* (*Transpose)(OrtScanKernelHelper*, const size_t*, size_t, const OrtValue*, OrtSyncStream*, OrtValue*);
};

struct OrtEp {
  uint32_t ort_version_supported;
  const char* (*GetName)(const OrtEp*);
  OrtStatus* (*GetCapability)(OrtEp*, const OrtGraph*, OrtEpGraphSupportInfo*);
  OrtStatus* (*Compile)(OrtEp*, const OrtGraph**, const OrtNode**, size_t, OrtNodeComputeInfo**, OrtNode**);
  void (*ReleaseNodeComputeInfos)(OrtEp*, OrtNodeComputeInfo**, size_t);
  Unused GetPreferredDataLayout;
  Unused ShouldConvertDataLayoutForOp;
  Unused SetDynamicOptions;
  OrtStatus* (*OnRunStart)(OrtEp*, const OrtRunOptions*);
  Unused OnRunEnd;
  OrtStatus* (*CreateAllocator)(OrtEp*, const OrtMemoryInfo*, OrtAllocator**);
  OrtStatus* (*CreateSyncStreamForDevice)(OrtEp*, const OrtMemoryDevice*, OrtSyncStreamImpl**);
  Unused GetCompiledModelCompatibilityInfo;
  OrtStatus* (*GetKernelRegistry)(OrtEp*, const OrtKernelRegistry**);
  Unused IsConcurrentRunSupported;
};

struct OrtEpFactory {
  uint32_t ort_version_supported;
  const char* (*GetName)(const OrtEpFactory*);
  const char* (*GetVendor)(const OrtEpFactory*);
  OrtStatus* (*GetSupportedDevices)(OrtEpFactory*, const OrtHardwareDevice* const*, size_t, OrtEpDevice**, size_t,
                                    size_t*);
  OrtStatus* (*CreateEp)(OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                         const OrtSessionOptions*, const OrtLogger*, OrtEp**);
  void (*ReleaseEp)(OrtEpFactory*, OrtEp*);
  uint32_t (*GetVendorId)(const OrtEpFactory*);
  const char* (*GetVersion)(const OrtEpFactory*);
  Unused ValidateCompiledModelCompatibilityInfo;
  OrtStatus* (*CreateAllocator)(OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*, OrtAllocator**);
  void (*ReleaseAllocator)(OrtEpFactory*, OrtAllocator*);
  OrtStatus* (*CreateDataTransfer)(OrtEpFactory*, OrtDataTransferImpl**);
  bool (*IsStreamAware)(const OrtEpFactory*);
  OrtStatus* (*CreateSyncStreamForDevice)(OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                          OrtSyncStreamImpl**);
  Unused GetHardwareDeviceIncompatibilityDetails;
  Unused CreateExternalResourceImporterForDevice;
  Unused GetNumCustomOpDomains;
  Unused GetCustomOpDomains;
};

struct OrtCustomOp {
  uint32_t version;
  Unused CreateKernel;
  const char* (*GetName)(const OrtCustomOp*);
  const char* (*GetExecutionProviderType)(const OrtCustomOp*);
  ONNXTensorElementDataType (*GetInputType)(const OrtCustomOp*, size_t);
  size_t (*GetInputTypeCount)(const OrtCustomOp*);
  ONNXTensorElementDataType (*GetOutputType)(const OrtCustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const OrtCustomOp*);
  Unused KernelCompute;
  void (*KernelDestroy)(void*);
  OrtCustomOpInputOutputCharacteristic (*GetInputCharacteristic)(const OrtCustomOp*, size_t);
  OrtCustomOpInputOutputCharacteristic (*GetOutputCharacteristic)(const OrtCustomOp*, size_t);
  OrtMemType (*GetInputMemoryType)(const OrtCustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const OrtCustomOp*);
  int (*GetVariadicInputHomogeneity)(const OrtCustomOp*);
  int (*GetVariadicOutputMinArity)(const OrtCustomOp*);
  int (*GetVariadicOutputHomogeneity)(const OrtCustomOp*);
  OrtStatus* (*CreateKernelV2)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*, void**);
  OrtStatus* (*KernelComputeV2)(void*, OrtKernelContext*);
  OrtStatus* (*InferOutputShapeFn)(const OrtCustomOp*, OrtShapeInferContext*);
  Unused GetStartVersion;
  Unused GetEndVersion;
  Unused GetMayInplace;
  Unused ReleaseMayInplace;
  Unused GetAliasMap;
  Unused ReleaseAliasMap;
};

// OrtApi and OrtEpApi are arrays of function pointers that only grow at the end. F(slot, result, name, parameters).
// Python calls some of them, by name, through hexopt/ep/ort_api.py.
// clang-format off
#define ORT_API_FUNCTIONS(F) \
  F(0, OrtStatus*, CreateStatus, (OrtErrorCode, const char*)) \
  F(2, const char*, GetErrorMessage, (const OrtStatus*)) \
  F(12, OrtStatus*, CloneSessionOptions, (const OrtSessionOptions*, OrtSessionOptions**)) \
  F(26, OrtStatus*, CreateCustomOpDomain, (const char*, OrtCustomOpDomain**)) \
  F(27, OrtStatus*, CustomOpDomain_Add, (OrtCustomOpDomain*, const OrtCustomOp*)) \
  F(28, OrtStatus*, AddCustomOpDomain, (OrtSessionOptions*, OrtCustomOpDomain*)) \
  F(49, OrtStatus*, CreateTensorWithDataAsOrtValue, \
    (const OrtMemoryInfo*, void*, size_t, const int64_t*, size_t, ONNXTensorElementDataType, OrtValue**)) \
  F(55, OrtStatus*, CastTypeInfoToTensorInfo, (const OrtTypeInfo*, const OrtTensorTypeAndShapeInfo**)) \
  F(57, OrtStatus*, CreateTensorTypeAndShapeInfo, (OrtTensorTypeAndShapeInfo**)) \
  F(58, OrtStatus*, SetTensorElementType, (OrtTensorTypeAndShapeInfo*, ONNXTensorElementDataType)) \
  F(59, OrtStatus*, SetDimensions, (OrtTensorTypeAndShapeInfo*, const int64_t*, size_t)) \
  F(60, OrtStatus*, GetTensorElementType, (const OrtTensorTypeAndShapeInfo*, ONNXTensorElementDataType*)) \
  F(61, OrtStatus*, GetDimensionsCount, (const OrtTensorTypeAndShapeInfo*, size_t*)) \
  F(62, OrtStatus*, GetDimensions, (const OrtTensorTypeAndShapeInfo*, int64_t*, size_t)) \
  F(63, OrtStatus*, GetSymbolicDimensions, (const OrtTensorTypeAndShapeInfo*, const char**, size_t)) \
  F(69, OrtStatus*, CreateCpuMemoryInfo, (OrtAllocatorType, OrtMemType, OrtMemoryInfo**)) \
  F(72, OrtStatus*, MemoryInfoGetId, (const OrtMemoryInfo*, int*)) \
  F(77, OrtStatus*, AllocatorGetInfo, (const OrtAllocator*, const OrtMemoryInfo**)) \
  F(87, OrtStatus*, KernelInfoGetAttribute_string, (const OrtKernelInfo*, const char*, char*, size_t*)) \
  F(90, OrtStatus*, KernelContext_GetInput, (const OrtKernelContext*, size_t, const OrtValue**)) \
  F(91, OrtStatus*, KernelContext_GetOutput, (OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**)) \
  F(93, void, ReleaseStatus, (OrtStatus*)) \
  F(94, void, ReleaseMemoryInfo, (OrtMemoryInfo*)) \
  F(96, void, ReleaseValue, (OrtValue*)) \
  F(98, void, ReleaseTypeInfo, (OrtTypeInfo*)) \
  F(99, void, ReleaseTensorTypeAndShapeInfo, (OrtTensorTypeAndShapeInfo*)) \
  F(100, void, ReleaseSessionOptions, (OrtSessionOptions*)) \
  F(132, void, ReleaseAllocator, (OrtAllocator*)) \
  F(150, OrtStatus*, AddInitializer, (OrtSessionOptions*, const char*, const OrtValue*)) \
  F(193, OrtStatus*, KernelContext_GetGPUComputeStream, (const OrtKernelContext*, void**)) \
  F(230, OrtStatus*, KernelInfo_GetInputCount, (const OrtKernelInfo*, size_t*)) \
  F(231, OrtStatus*, KernelInfo_GetOutputCount, (const OrtKernelInfo*, size_t*)) \
  F(232, OrtStatus*, KernelInfo_GetInputName, (const OrtKernelInfo*, size_t, char*, size_t*)) \
  F(233, OrtStatus*, KernelInfo_GetOutputName, (const OrtKernelInfo*, size_t, char*, size_t*)) \
  F(234, OrtStatus*, KernelInfo_GetInputTypeInfo, (const OrtKernelInfo*, size_t, OrtTypeInfo**)) \
  F(235, OrtStatus*, KernelInfo_GetOutputTypeInfo, (const OrtKernelInfo*, size_t, OrtTypeInfo**)) \
  F(244, OrtStatus*, KernelInfo_GetNodeName, (const OrtKernelInfo*, char*, size_t*)) \
  F(245, OrtStatus*, KernelInfo_GetLogger, (const OrtKernelInfo*, const OrtLogger**)) \
  F(246, OrtStatus*, KernelContext_GetLogger, (const OrtKernelContext*, const OrtLogger**)) \
  F(247, OrtStatus*, Logger_LogMessage, \
    (const OrtLogger*, OrtLoggingLevel, const char*, const char*, int, const char*)) \
  F(249, OrtStatus*, KernelInfoGetConstantInput_tensor, (const OrtKernelInfo*, size_t, int*, const OrtValue**)) \
  F(253, OrtStatus*, KernelContext_GetAllocator, (const OrtKernelContext*, const OrtMemoryInfo*, OrtAllocator**)) \
  F(267, OrtStatus*, ShapeInferContext_GetInputCount, (const OrtShapeInferContext*, size_t*)) \
  F(268, OrtStatus*, ShapeInferContext_GetInputTypeShape, \
    (const OrtShapeInferContext*, size_t, OrtTensorTypeAndShapeInfo**)) \
  F(269, OrtStatus*, ShapeInferContext_GetAttribute, (const OrtShapeInferContext*, const char*, const OrtOpAttr**)) \
  F(270, OrtStatus*, ShapeInferContext_SetOutputTypeShape, \
    (const OrtShapeInferContext*, size_t, const OrtTensorTypeAndShapeInfo*)) \
  F(271, OrtStatus*, SetSymbolicDimensions, (OrtTensorTypeAndShapeInfo*, const char**, size_t)) \
  F(272, OrtStatus*, ReadOpAttr, (const OrtOpAttr*, OrtOpAttrType, void*, size_t, size_t*)) \
  F(277, OrtStatus*, KernelContext_GetScratchBuffer, (const OrtKernelContext*, const OrtMemoryInfo*, size_t, void**)) \
  F(278, OrtStatus*, KernelInfoGetAllocator, (const OrtKernelInfo*, OrtMemType, OrtAllocator**)) \
  F(289, OrtStatus*, GetValueInfoName, (const OrtValueInfo*, const char**)) \
  F(290, OrtStatus*, GetValueInfoTypeInfo, (const OrtValueInfo*, const OrtTypeInfo**)) \
  F(298, void, GetKeyValuePairs, (const OrtKeyValuePairs*, const char* const**, const char* const**, size_t*)) \
  F(300, void, ReleaseKeyValuePairs, (OrtKeyValuePairs*)) \
  F(317, const OrtEpApi*, GetEpApi, (void)) \
  F(318, OrtStatus*, GetTensorSizeInBytes, (const OrtValue*, size_t*)) \
  F(320, OrtStatus*, CreateMemoryInfo_V2, \
    (const char*, OrtMemoryInfoDeviceType, uint32_t, int32_t, OrtDeviceMemoryType, size_t, OrtAllocatorType, \
     OrtMemoryInfo**)) \
  F(326, OrtStatus*, ValueInfo_GetInitializerValue, (const OrtValueInfo*, const OrtValue**)) \
  F(329, OrtStatus*, ValueInfo_IsOptionalGraphInput, (const OrtValueInfo*, bool*)) \
  F(331, OrtStatus*, ValueInfo_IsConstantInitializer, (const OrtValueInfo*, bool*)) \
  F(333, OrtStatus*, Graph_GetName, (const OrtGraph*, const char**)) \
  F(335, OrtStatus*, Graph_GetOnnxIRVersion, (const OrtGraph*, int64_t*)) \
  F(336, OrtStatus*, Graph_GetNumOperatorSets, (const OrtGraph*, size_t*)) \
  F(337, OrtStatus*, Graph_GetOperatorSets, (const OrtGraph*, const char**, int64_t*, size_t)) \
  F(338, OrtStatus*, Graph_GetNumInputs, (const OrtGraph*, size_t*)) \
  F(339, OrtStatus*, Graph_GetInputs, (const OrtGraph*, const OrtValueInfo**, size_t)) \
  F(340, OrtStatus*, Graph_GetNumOutputs, (const OrtGraph*, size_t*)) \
  F(341, OrtStatus*, Graph_GetOutputs, (const OrtGraph*, const OrtValueInfo**, size_t)) \
  F(342, OrtStatus*, Graph_GetNumInitializers, (const OrtGraph*, size_t*)) \
  F(343, OrtStatus*, Graph_GetInitializers, (const OrtGraph*, const OrtValueInfo**, size_t)) \
  F(344, OrtStatus*, Graph_GetNumNodes, (const OrtGraph*, size_t*)) \
  F(345, OrtStatus*, Graph_GetNodes, (const OrtGraph*, const OrtNode**, size_t)) \
  F(346, OrtStatus*, Graph_GetParentNode, (const OrtGraph*, const OrtNode**)) \
  F(348, OrtStatus*, Node_GetId, (const OrtNode*, size_t*)) \
  F(349, OrtStatus*, Node_GetName, (const OrtNode*, const char**)) \
  F(350, OrtStatus*, Node_GetOperatorType, (const OrtNode*, const char**)) \
  F(351, OrtStatus*, Node_GetDomain, (const OrtNode*, const char**)) \
  F(353, OrtStatus*, Node_GetNumInputs, (const OrtNode*, size_t*)) \
  F(354, OrtStatus*, Node_GetInputs, (const OrtNode*, const OrtValueInfo**, size_t)) \
  F(355, OrtStatus*, Node_GetNumOutputs, (const OrtNode*, size_t*)) \
  F(356, OrtStatus*, Node_GetOutputs, (const OrtNode*, const OrtValueInfo**, size_t)) \
  F(357, OrtStatus*, Node_GetNumImplicitInputs, (const OrtNode*, size_t*)) \
  F(358, OrtStatus*, Node_GetImplicitInputs, (const OrtNode*, const OrtValueInfo**, size_t)) \
  F(359, OrtStatus*, Node_GetNumAttributes, (const OrtNode*, size_t*)) \
  F(360, OrtStatus*, Node_GetAttributes, (const OrtNode*, const OrtOpAttr**, size_t)) \
  F(362, OrtStatus*, OpAttr_GetTensorAttributeAsOrtValue, (const OrtOpAttr*, OrtValue**)) \
  F(363, OrtStatus*, OpAttr_GetType, (const OrtOpAttr*, OrtOpAttrType*)) \
  F(364, OrtStatus*, OpAttr_GetName, (const OrtOpAttr*, const char**)) \
  F(367, OrtStatus*, Node_GetGraph, (const OrtNode*, const OrtGraph**)) \
  F(368, OrtStatus*, Node_GetEpName, (const OrtNode*, const char**)) \
  F(378, OrtStatus*, GetTensorData, (const OrtValue*, const void**)) \
  F(379, OrtStatus*, GetSessionOptionsConfigEntries, (const OrtSessionOptions*, OrtKeyValuePairs**)) \
  F(384, void*, SyncStream_GetHandle, (OrtSyncStream*)) \
  F(390, bool, TensorTypeAndShape_HasShape, (const OrtTensorTypeAndShapeInfo*)) \
  F(393, OrtStatus*, KernelInfo_GetOperatorType, (const OrtKernelInfo*, char*, size_t*)) \
  F(414, OrtStatus*, GetTensorElementTypeAndShapeDataReference, \
    (const OrtValue*, ONNXTensorElementDataType*, const int64_t**, size_t*))

#define ORT_EP_API_FUNCTIONS(F) \
  F(0, OrtStatus*, CreateEpDevice, \
    (OrtEpFactory*, const OrtHardwareDevice*, const OrtKeyValuePairs*, const OrtKeyValuePairs*, OrtEpDevice**)) \
  F(2, OrtStatus*, EpGraphSupportInfo_AddNodesToFuse, \
    (OrtEpGraphSupportInfo*, const OrtNode* const*, size_t, const OrtNodeFusionOptions*)) \
  F(3, OrtStatus*, EpGraphSupportInfo_AddSingleNode, (OrtEpGraphSupportInfo*, const OrtNode*)) \
  F(5, OrtStatus*, EpDevice_AddAllocatorInfo, (OrtEpDevice*, const OrtMemoryInfo*)) \
  F(7, const OrtMemoryDevice*, Value_GetMemoryDevice, (const OrtValue*)) \
  F(9, OrtMemoryInfoDeviceType, MemoryDevice_GetDeviceType, (const OrtMemoryDevice*)) \
  F(10, OrtDeviceMemoryType, MemoryDevice_GetMemoryType, (const OrtMemoryDevice*)) \
  F(11, uint32_t, MemoryDevice_GetVendorId, (const OrtMemoryDevice*)) \
  F(12, uint32_t, MemoryDevice_GetDeviceId, (const OrtMemoryDevice*)) \
  F(16, OrtStatus*, CreateHardwareDevice, \
    (OrtHardwareDeviceType, uint32_t, uint32_t, const char*, const OrtKeyValuePairs*, OrtHardwareDevice**)) \
  F(17, void, ReleaseHardwareDevice, (OrtHardwareDevice*)) \
  F(18, OrtStatus*, CreateKernelRegistry, (OrtKernelRegistry**)) \
  F(19, void, ReleaseKernelRegistry, (OrtKernelRegistry*)) \
  F(20, OrtStatus*, KernelRegistry_AddKernel, (OrtKernelRegistry*, const OrtKernelDef*, OrtKernelCreateFunc, void*)) \
  F(21, OrtStatus*, CreateKernelDefBuilder, (OrtKernelDefBuilder**)) \
  F(22, void, ReleaseKernelDefBuilder, (OrtKernelDefBuilder*)) \
  F(23, OrtStatus*, KernelDefBuilder_SetOperatorType, (OrtKernelDefBuilder*, const char*)) \
  F(24, OrtStatus*, KernelDefBuilder_SetDomain, (OrtKernelDefBuilder*, const char*)) \
  F(25, OrtStatus*, KernelDefBuilder_SetSinceVersion, (OrtKernelDefBuilder*, int, int)) \
  F(26, OrtStatus*, KernelDefBuilder_SetExecutionProvider, (OrtKernelDefBuilder*, const char*)) \
  F(27, OrtStatus*, KernelDefBuilder_SetInputMemType, (OrtKernelDefBuilder*, size_t, OrtMemType)) \
  F(28, OrtStatus*, KernelDefBuilder_SetOutputMemType, (OrtKernelDefBuilder*, size_t, OrtMemType)) \
  F(32, OrtStatus*, KernelDefBuilder_Build, (OrtKernelDefBuilder*, OrtKernelDef**)) \
  F(33, void, ReleaseKernelDef, (OrtKernelDef*)) \
  F(43, OrtStatus*, KernelInfo_GetEp, (const OrtKernelInfo*, const OrtEp**)) \
  F(45, OrtStatus*, CreateIfKernel, (const OrtKernelInfo*, OrtKernelImpl**)) \
  F(46, OrtStatus*, CreateLoopKernel, (const OrtKernelInfo*, OrtLoopKernelHelper*, OrtKernelImpl**)) \
  F(47, OrtStatus*, CreateScanKernel, (const OrtKernelInfo*, OrtScanKernelHelper*, OrtKernelImpl**))
// clang-format on
